"""Road networks in the TNTP format, as routing games."""

from mfjax.tntp.reading import read_network
