"""A blur scheduled by hand, a step that is refused, and the page that steps through the rest."""

import tenloom
from tenloom import te

image = te.placeholder((514, 514), name="image")
across = te.compute((514, 512), lambda y, x: (image[y, x] + image[y, x + 1] + image[y, x + 2]) / 3, name="across")
r = te.reduce_axis((0, 3), "r")
blur = te.compute((512, 512), lambda y, x: te.sum(across[y + r, x] / 3, axis=r), name="blur")

s = te.create_schedule(blur.op)
strip, line = s[blur].split(blur.op.axis[0], 16)
piece, lane = s[blur].split(blur.op.axis[1], 16)
s[blur].reorder(strip, line, piece, r, lane)
s[blur].vectorize(lane)
s[blur].parallel(strip)
s[across].compute_at(s[blur], strip)
s[across].vectorize(across.op.axis[1])

try:
    s[blur].parallel(r)
except tenloom.ScheduleError as error:
    print(f"Refused: {error}\n")

print(tenloom.lower(s, [image, blur]))
tenloom.check(tenloom.build(s, [image, blur]))
tenloom.view(s, "blur.html")
print("Open blur.html to see each step.")
