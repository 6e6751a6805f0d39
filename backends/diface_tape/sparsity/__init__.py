"""The pass that finds which entries of x each entry of a result may depend on."""
