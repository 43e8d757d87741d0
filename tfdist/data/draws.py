"""Define augmentation for every framework: its constants, and what each random draw decides.

An image has a row of draws in [0, 1). Each choice has separate columns, so adding one kind of
augmentation leaves the others as they were.
"""

from tfdist.spec.run_spec import RunSpec

PADDING = 4
# These define the random resized crop of Szegedy et al. (2014).
AREAS = (0.08, 1.0)
MAX_ASPECT = 4 / 3
ATTEMPTS = 10
CENTRAL_SHARE = 224 / 256

POSITION = slice(0, 2)
FLIP = 2
BASIC_DRAWS = 4
CUTOUT = slice(4, 6)
AREA = slice(6, 6 + ATTEMPTS)
ASPECT = slice(6 + ATTEMPTS, 6 + 2 * ATTEMPTS)
DRAWS = ASPECT.stop
# This keeps the augmentation's random numbers apart from the shuffle's, which share the seed.
DRAW_SALT = 2**32


def count_draws(spec: RunSpec) -> int:
    """Return how many columns the run's augmentation reads."""
    if spec.cutout or spec.augment == "resized-crop":
        return DRAWS
    return BASIC_DRAWS if spec.augments else 0
