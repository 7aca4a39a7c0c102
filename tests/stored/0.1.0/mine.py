def contrast(clip):
    from helper import POWER

    return clip.std() ** POWER
