"""Readers for the sources of `cos dataset prepare`: directory layouts, COCO and LabelMe."""
