# Metastases can be a few cells at the edge of a node, so tiles with little tissue are kept.
min_tissue: 0.1
positive: tumor
