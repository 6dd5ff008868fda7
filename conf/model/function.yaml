# A Python curve f(x, a, b)
_target_: simstudy.models.function.CurveFunction
function: null  # module.name
start: null  # such as {a: 1, b: 2}; without one, the best fit to the truth
bounds: null  # such as {b: [0, .inf]}
max_iter: null  # cap on trial steps; 0 evaluates at the start
tol: null  # relative fall in the sum of squares at convergence
damping: null  # scaled or identity
penalty: null  # adds penalty * |theta|^2 to the sum of squares
