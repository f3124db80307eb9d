# Only marks the top of this project, which lies inside another. Yours needs no such file.
schema: 1
