"""`rjax design`: Neural Graph Evolution (Wang, Zhou, Fidler and Ba, 2019)."""
