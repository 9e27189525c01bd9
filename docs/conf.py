"""The site: `sphinx-build docs build/site`."""

import ifdd_jax

project, release = "ifdd_jax", ifdd_jax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", f"ifdd_jax {release}", False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3  # as a repository's viewer has them, so that links work in both
default_role = "code"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
