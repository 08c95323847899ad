"""GPAW takes a few steps towards the ground state of a water molecule, on a grid."""
from ase.build import molecule
from gpaw import GPAW

water = molecule("H2O", vacuum=5)
water.calc = GPAW(mode="fd", h=0.18, txt=None, convergence={"energy": 1, "density": 0.02, "eigenstates": 1})
water.get_potential_energy()
