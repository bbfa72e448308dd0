"""From a torch module to an int8 model on a board: python torch_to_board.py [user@host]"""

import sys

from digits.train import draw, train

import edgewright as ew

module = train(steps=150)
images, labels = draw(65, seed=2)

model = ew.load(module, example_inputs=(images[:1],), name="digits")
model = ew.quantize(model, images[1:], board="rpi5")
package = ew.build(model, board="rpi5")

with ew.connect(sys.argv[1] if len(sys.argv) > 1 else "emulator") as device:
    ew.verify(package, device, model, images[1:]).require()
    (scores,) = device.deploy(package).run(images[:1]).values()
print(f"It reads a {labels[0]} as a {scores.argmax()}.")
