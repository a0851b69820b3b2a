"""Bodies that carry several images."""

import base64
import json

FORM = {"Content-Type": "multipart/form-data; boundary=b"}


def form(*files):
    head = '--b\r\nContent-Disposition: form-data; name="{}"; filename="{}"\r\n\r\n'
    parts = (head.format(field, name).encode() + data + b"\r\n" for field, name, data in files)
    return b"".join(parts) + b"--b--\r\n"


def listed(images):
    return json.dumps({"images": [base64.b64encode(image).decode() for image in images]})
