"""A hook's own failure, which its `failMode` decides about."""


class HookError(Exception):
    """Its text is recorded, so it names the cause and quotes nothing that the hook saw or said."""
