import pytest
from nerfstudio.engine.trainer import Trainer


@pytest.fixture
def train(start, monkeypatch):
    """Returns the run's config, the steps that began with an untrained field, and the field's progress at each."""
    iterate = Trainer.train_iteration

    def train(recipe, **settings):
        fresh, progress = [], []

        def watched(self, step):
            model = self.pipeline.model
            fresh.extend([] if model.field.appearance.any() else [step])
            progress.append(model.stage.progress)
            return iterate(self, step)

        def change(config):
            config.pipeline.model.use_uncertainty, config.pipeline.model.uncertainty.recipe = True, recipe
            config.pipeline.datamanager.feature_tokens, config.steps_per_eval_image = 12, 0

        monkeypatch.setattr(Trainer, "train_iteration", watched)
        return start(change=change, **settings), fresh, progress

    return train


def test_the_field_starts_afresh_once_and_then_runs_its_whole_schedule(train):
    _, fresh, progress = train("reviewed", max_num_iterations=10)
    assert fresh == [0, 2]
    assert progress[2:] == pytest.approx([step / 8 for step in range(1, 9)])


@pytest.mark.parametrize("recipe", ["gated", "reviewed"])
def test_a_run_that_goes_on_for_longer_keeps_its_field(train, recipe):
    first, *_ = train(recipe, max_num_iterations=3, timestamp="first")
    _, fresh, progress = train("reviewed", max_num_iterations=20, load_dir=first.get_checkpoint_dir())
    assert not fresh and min(progress) == pytest.approx(1)
