"""Every decision. Facts and the time go in; decisions and their reasons come out."""
