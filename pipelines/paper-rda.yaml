# The setting of Zhou, Xiao and Wu (2010) under their solver, regularised dual averaging.
# For another task: --set data.catalog=paper-mcat --set name=paper-mcat (or -ecat, or -20news)
data:
  catalog: paper-ccat
train:
  method: orthogonal
  solver: rda
  C: 1
  average_loss: true
  alpha: 1
  diagonal: subtree
  bias: false
