ent_coef: 0.01
