"""The argument `annotations` of XP-Bayes: files, Tables or row expressions, aligned to a cohort's variants."""

from .reading import AnnotationInput, read_annotations

__all__ = ["AnnotationInput", "read_annotations"]
