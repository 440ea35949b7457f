"""The tables and figures of Wang and Tan (2018), one command each. docs/paper.md holds the results."""
