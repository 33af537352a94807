
-- What follows, up to the functions and views, changes the tables and rows that 0.1.0 left.
