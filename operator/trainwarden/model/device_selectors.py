"""Reads from a claim's CEL selectors which GPUs it waits for, so that a pool starts a node that has them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from trainwarden.api.base import parse_quantity
from trainwarden.model.gpu_types import DRIVERS, GpuFilter

_TEXT = r"""['"]([^'"\\]*)['"]"""
_DRIVER = r"""\[['"][\w.]+['"]\]"""
_EQUALS = re.compile(rf"device\.attributes{_DRIVER}\.(\w+)\s*==\s*{_TEXT}")
_AT_LEAST = re.compile(rf"device\.capacity{_DRIVER}\.memory\.compareTo\(quantity\({_TEXT}\)\)\s*>=?\s*0")
_NOT_A_CONJUNCTION = re.compile(r"\|\||\?|!\s*\(|\bfalse\b")


@lru_cache(maxsize=256)
def gpu_filter(of_class: Sequence[str], of_request: Sequence[str]) -> GpuFilter | None:
    """None if they name no GPU driver. A condition of another form is taken to accept every device."""
    expressions = [*of_class, *of_request]
    named = (DRIVERS[name] for each in expressions for name in re.findall(_TEXT, each) if name in DRIVERS)
    if not (driver := next(named, None)):
        return None
    attributes, memory = {}, 0.0
    for expression in (each for each in expressions if not _NOT_A_CONJUNCTION.search(each)):
        for condition in (each.strip("() \t\r\n") for each in expression.split("&&")):
            if equals := _EQUALS.fullmatch(condition):
                attributes[equals[1]] = equals[2]
            elif at_least := _AT_LEAST.fullmatch(condition):
                with suppress(ValueError):
                    memory = max(memory, parse_quantity(at_least[1]))
    sliced = {driver.whole: False, driver.sliced: True}.get(attributes.get("type", ""))
    profile = attributes.get(driver.profile_attribute, "")
    is_whole = sliced is False or profile.startswith("spx")  # AMD's profile for a GPU that is not divided
    product = attributes.get("productName", "")
    return GpuFilter(driver, False if is_whole else sliced, "" if is_whole else profile, product, memory)
