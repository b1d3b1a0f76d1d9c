"""`vmrjax serve`: a page that searches a library, takes labels, and trains on them."""
