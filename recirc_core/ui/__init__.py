"""The page. It calls experiments and draws their results, and computes nothing itself."""
