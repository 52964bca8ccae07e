"""What the shell offers for a half-typed argument. Where nothing fits, it offers files."""

from kallos.errors import Refusal


def model_names(incomplete: str) -> list[str]:
    from cluster import registry

    try:
        return [name for name in registry.model_names() if name.startswith(incomplete)]
    except Refusal:
        return []


def recipe_names(incomplete: str) -> list[str]:
    from kallos.config import descriptions
    from training.recipe import RECIPES

    return [name for name in descriptions(RECIPES) if name.startswith(incomplete)]
