"""The wire objects: their models, version conversion and CRDs."""
