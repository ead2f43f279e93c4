def get_num_threads(): return 1
def set_num_threads(n): pass
