//! One run's life: the terminal, signals and the services that the cage talks to.
