"""The types that count as numbers, for `isinstance`."""

import numpy as np

integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
