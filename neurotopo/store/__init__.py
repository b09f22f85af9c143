"""Labelled arrays and results on disk, as Zarr. docs/data.md describes the format."""

from neurotopo.store.atomic import StoreError
from neurotopo.store.blocks import BlockTarget, resumable_store
from neurotopo.store.read import load
from neurotopo.store.seal import is_store
from neurotopo.store.write import save

__all__ = ["BlockTarget", "StoreError", "is_store", "load", "resumable_store", "save"]
