"""The web dashboard that `toolplait ui` serves."""
