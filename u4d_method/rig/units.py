"""How long a calibration's unit is, where its format does not say."""

from u4d_method.rig.records import Rig

_USUAL_UNITS = {"metres": 1.0, "centimetres": 0.01, "millimetres": 0.001}

# How large the people may come out in a usual unit, as a share of an adult, for it to be taken as the calibration's.
_ANYBODY = 0.4, 1.43
_ADULTS = 0.87, 1.15


def choose_unit(rig: Rig, adult_unit: float | None) -> tuple[float, str | None]:
    """Metres a unit, and a sentence that tells the user how that was found.

    `adult_unit` is the value that makes the people adults of usual size, or None if nobody was found. A calibration
    from a measured board is in a usual unit, also where it shows children. One from photos alone has any scale, unless
    its maker set one, so there a usual unit has to fit closely.
    """
    if rig.metres_per_unit is not None or adult_unit is None:
        return rig.metres_per_unit or 1.0, None
    # Adults in inches would pass for toddlers in centimetres, so inches come first.
    choices = [] if rig.has_any_scale else [("inches", 0.0254, _ADULTS)]
    choices += [(name, unit, _ADULTS if rig.has_any_scale else _ANYBODY) for name, unit in _USUAL_UNITS.items()]
    for name, unit, (smallest, largest) in choices:
        if smallest < unit / adult_unit < largest:
            return unit, f"Judging by the people's size, the calibration is in {name}."
    return adult_unit, f"The calibration is in no common unit. Taking the people for adults, one is {adult_unit:.4g} m."
