"""A bookshop's help desk."""
