"""`onthego demo`: a generated capture with passing distractors, trained and shown before and after."""
