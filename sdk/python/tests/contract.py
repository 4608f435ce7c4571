"""Checks each request, and each answer in JSON, against the server's OpenAPI document."""

import json
import re

from jsonschema import Draft202012Validator


class Contract:
    def __init__(self, document):
        self.document = document

    def validate(self, described, body):
        schema = described["schema"] | {"components": self.document["components"]}
        Draft202012Validator(schema).validate(json.loads(body))

    def operation(self, request):
        path = request.url.raw_path.decode().partition("?")[0]
        for template, methods in self.document["paths"].items():
            if re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), path) and request.method.lower() in methods:
                return methods[request.method.lower()]
        raise AssertionError(f"the document has no {request.method} {path}")

    def check_request(self, request):
        operation = self.operation(request)
        assert set(request.url.params) <= {it["name"] for it in operation.get("parameters", [])}, request.url
        if request.headers.get("content-type") == "application/json":
            self.validate(operation["requestBody"]["content"]["application/json"], request.content)

    def check_response(self, response):
        answers = self.operation(response.request)["responses"]
        described = answers[str(response.status_code) if response.is_success else "default"]
        if is_json(response):
            self.validate(described["content"][response.headers["content-type"]], response.read())

    async def check_request_awaited(self, request):
        self.check_request(request)

    async def check_response_awaited(self, response):
        if is_json(response):
            await response.aread()
        self.check_response(response)


def is_json(response):
    return response.headers.get("content-type", "").endswith("json")
