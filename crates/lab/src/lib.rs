//! Local control planes, for muster dev and for tests.
