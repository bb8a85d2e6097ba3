"""Starts a Deployment's container as a process on loopback, with what a kubelet would give it."""

import base64
import http.client
import re
import ssl
import time


def expand(text, environ):
    return re.sub(r"\$\((\w+)\)", lambda match: environ[match[1]], text)


def variables(container, secrets, pod_ip):
    environ = {}
    for source in container.get("envFrom", []):
        keys = secrets[source["secretRef"]["name"]]
        environ |= {source.get("prefix", "") + name: value for name, value in keys.items()}
    for entry in container.get("env", []):
        if "value" in entry:
            environ[entry["name"]] = expand(entry["value"], environ)
        elif field := entry["valueFrom"].get("fieldRef"):
            environ[entry["name"]] = {"status.podIP": pod_ip}[field["fieldPath"]]
        else:
            reference = entry["valueFrom"]["secretKeyRef"]
            keys = secrets[reference["name"]]
            if reference["key"] in keys or not reference.get("optional"):
                environ[entry["name"]] = keys[reference["key"]]
    return environ


class Pod:
    """A Deployment's container. Only the Services' names and the hosts to listen on are changed."""

    def __init__(self, deployment, objects, image, folder, addresses):
        self.address = addresses[deployment]
        self._image, self._folder, self._addresses = image, folder, addresses
        spec = objects["Deployment", deployment]["spec"]["template"]["spec"]
        [self._container] = spec["containers"]
        self._secrets = {
            name: {key: base64.b64decode(value).decode() for key, value in each["data"].items()}
            for (kind, name), each in objects.items()
            if kind == "Secret"
        }
        self._mounts = {}
        self._init_containers = spec.get("initContainers", [])
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        folder.mkdir()
        for mount in self._container["volumeMounts"]:
            self._mount(mount["mountPath"], volumes[mount["name"]], objects)

    def __enter__(self):
        for container in self._init_containers:
            assert all(each["mountPath"] in self._mounts for each in container["volumeMounts"])
            assert self._start(container, container["command"], "log").wait() == 0, self.log
        self.process = self._start(self._container, self._container["command"], "log")
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def passes(self, kind):
        probe = self._container[f"{kind}Probe"]
        if "httpGet" in probe:
            return self._get(probe["httpGet"], probe["timeoutSeconds"])
        command = [each.replace("127.0.0.1", self.address) for each in probe["exec"]["command"]]
        status = self._start(self._container, command, "probe").wait()
        output = (self._folder / "probe").read_text()
        assert "Traceback" not in output, output
        return status == 0

    def wait_until(self, kind):
        deadline = time.monotonic() + 90
        while not self.passes(kind):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.5)

    def _start(self, container, command, output):
        given = variables(container, self._secrets, self.address)
        environ = {name: self._local(value) for name, value in given.items()}
        command = [self._local(expand(each, given)) for each in command]
        with (self._folder / output).open("w") as log:
            return self._image.start(command, environ, self._mounts, log)

    def _get(self, request, timeout):
        [port] = [
            each["containerPort"] for each in self._container["ports"] if each["name"] == request["port"]
        ]
        if request["scheme"] == "HTTPS":
            # The kubelet does not check certificates.
            unchecked = ssl._create_unverified_context()
            connection = http.client.HTTPSConnection(self.address, port, timeout=timeout, context=unchecked)
        else:
            connection = http.client.HTTPConnection(self.address, port, timeout=timeout)
        try:
            connection.request("GET", request["path"])
            return 200 <= connection.getresponse().status < 400
        except OSError:
            return False
        finally:
            connection.close()

    def _mount(self, path, volume, objects):
        if "emptyDir" in volume:
            files = {}
        elif "secret" in volume:
            files = self._secrets[volume["secret"]["secretName"]]
        else:
            files = objects["ConfigMap", volume["configMap"]["name"]]["data"]
        self._mounts[path] = self._folder / volume["name"]
        self._mounts[path].mkdir()
        self._mounts[path].chmod(0o777 if "emptyDir" in volume else 0o755)
        for name, text in files.items():
            (self._mounts[path] / name).write_text(self._local(text))

    def _local(self, text):
        text = re.sub(r"(?<=dns:///)[\w-]+", lambda name: self._addresses[name[0]], text)
        return text.replace("0.0.0.0", self.address)
