// One line for each file of operators. FAMILY(x) names the function x_operators() that returns its rows.
