DEFAULTS: dict = {}
