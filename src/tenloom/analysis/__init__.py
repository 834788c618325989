"""Questions asked of programs: are they well formed, in bounds, safe to run in place?"""
