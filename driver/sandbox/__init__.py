"""What a confined program can see and change, and bringing its work back to the user.

Start at `sandbox`, which has the life of one. `machine` tries whether one can start, and `terms`
says what it is for. `grant` and `confined_grant` decide the paths, with the help of `needs`,
`toolchains`, `neighbours` and `hidden`. `layout` makes the private home, and `proxy` serves
`hosts`. `users_files` and `users_git` keep the user's things while a program works in their folder.
"""
