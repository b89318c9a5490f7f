"""How the ready model is made: `python -m cloudtag.pixel_nets.ready DATA`."""
