//! A cage: its description as data, and the steps that enter it.
