"""Validated integration of true flows, on Taylor models.

A state is a polynomial in its start, plus a bound on the error (Makino and Berz, "Taylor models and
other validated functional inclusion methods", 2003). integrator.py is the way in.
"""
