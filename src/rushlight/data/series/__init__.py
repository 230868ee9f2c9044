"""Time series: archives of labelled sequences, sensor logs, their clocks, and windows over their readings."""
