"""Turns a policy's keyword arguments into its settings."""

from typing import Any

from pydantic import ValidationError

from verdictbus._files import Model, explain


def settings_from(model: type[Model], config: dict[str, Any]) -> Model:
    try:
        return model.model_validate(config)
    except ValidationError as error:
        raise ValueError(explain(error)) from None
