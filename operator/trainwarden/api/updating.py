"""`updated(model, field=value)`: a copy of a frozen pydantic model with some fields changed."""

from typing import TYPE_CHECKING

from pydantic import BaseModel

__all__ = ["updated"]

if TYPE_CHECKING:
    # mypy checks this function's keywords against the model's fields, which it cannot do for model_copy.
    from dataclasses import replace as updated
else:

    def updated(model: BaseModel, /, **changes: object) -> BaseModel:
        return model.model_copy(update=changes)
