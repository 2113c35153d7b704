"""Look inside: the sense meter, the lens, the ripple, and the tour that is made of them."""
