"""A private certificate authority, made with the commands of PostgreSQL's manual."""

import ssl
import subprocess

KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]


class Authority:
    def __init__(self, directory, name):
        self.directory, self.name, self.certificate = directory, name, directory / f"{name}.crt"
        self.openssl("req", "-x509", *KEY, "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", self.certificate)

    def openssl(self, *arguments):
        subprocess.run(["openssl", *arguments], cwd=self.directory, check=True, capture_output=True)

    def issue(self, name, *extensions):
        """The files of a certificate and of its key."""
        certificate, key = self.directory / f"{name}.crt", self.directory / f"{name}.key"
        self.openssl("req", "-new", *KEY, "-subj", f"/CN={name}", "-keyout", key, "-out", "request", *extensions)
        signer = ["-CA", self.certificate, "-CAkey", f"{self.name}.key", "-CAcreateserial", "-copy_extensions", "copy"]
        self.openssl("x509", "-req", "-in", "request", *signer, "-out", certificate)
        return certificate, key

    def server(self, address="IP:127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue("source", "-addext", f"subjectAltName={address}"))
        return context
