"""This package translates NumPy that Numba cannot type into code that it can, with NumPy's answer.

`translator.py` is an abstract interpreter, which learns each value's rank and dtype by running
NumPy on tiny samples (`operands.py`). It replaces each call that has a *form* by a template:

m = x.max(axis=1)       ->      m = np.empty(x.shape[0], np.float64)
                                for i in range(x.shape[0]):
                                    highest = -np.inf
                                    for j in range(x.shape[1]):
                                        highest = np.maximum(highest, x[i, j])
                                    m[i] = highest

A form is a loop nest, or an index map (`runtime/index_maps.py`). The array pass fuses both with the
array expressions around them. Templates are translated too, so they may use other forms.
"""
