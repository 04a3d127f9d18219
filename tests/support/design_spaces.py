"""Design spaces of both kinds, with and without a start robot."""

from rjax.design_search.species.design_space import DesignSpace
from rjax.morphology.loaders.load import load_robot
from rjax.utils.paths import ROBOTS_DIRECTORY

WALKER_SEED = load_robot(ROBOTS_DIRECTORY / "design/walker.xml")
FISH_SEED = load_robot(ROBOTS_DIRECTORY / "design/fish.xml")
DESIGN_SPACES = {
    "walker": DesignSpace(WALKER_SEED, None, max_body_count=10),
    "fish": DesignSpace(FISH_SEED, None, max_body_count=10),
    "from_cheetah": DesignSpace(WALKER_SEED, load_robot("cheetah"), max_body_count=10),
    "from_walker": DesignSpace(WALKER_SEED, load_robot("walker"), max_body_count=9),
    "from_fish": DesignSpace(FISH_SEED, FISH_SEED, max_body_count=8),
}
