def order(stock, s, S):
    """When the stock falls to s, order up to S."""
    return max(0, S - stock) if stock <= s else 0
