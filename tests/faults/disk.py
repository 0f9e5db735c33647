"""An ext4 image on a loop device, which can lose power or fill up."""

import errno
import os
from pathlib import Path

from shell import run, wait_until


class Disk:
    def __init__(self, mount_point, megabytes):
        self.path = mount_point
        self._image = mount_point.with_suffix(".image")
        self._copy = mount_point.with_suffix(".copy")
        self._ballast = mount_point / "ballast"
        self._image.touch()
        layout = "-b 4096 -m 0 -E lazy_itable_init=0,lazy_journal_init=0"
        run(f"mkfs.ext4 -q {layout}", self._image, f"{megabytes}M")
        self._mount()

    def _mount(self):
        # The journal's own timer would save what the server neglected to flush.
        run("mount -o loop,commit=600", self._image, self.path)

    def remove(self):
        run("umount", self.path)
        self._image.unlink()

    def flush(self):
        run("sync --file-system", self.path)

    def capture(self):
        """Copies what has reached the device. That leaves out the file system's dirty pages."""
        device = os.stat(self.path).st_dev
        counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")

        def copy_undisturbed():
            before = counters.read_text().split()
            run("cp --sparse=always", self._image, self._copy)
            in_flight = int(before[8])
            return in_flight == 0 and counters.read_text().split() == before

        wait_until("the kernel leaves the image alone while it is copied", copy_undisturbed)

    def revert_to_capture(self):
        self.remove()
        self._copy.rename(self._image)
        self._mount()

    def fill(self):
        with self._ballast.open("ab") as ballast:
            for step in (1 << 20, 4096):
                try:
                    while True:
                        os.posix_fallocate(ballast.fileno(), ballast.seek(0, os.SEEK_END), step)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise

    def free(self, megabytes=None):
        """Gives back that much of what `fill` took, or all of it."""
        size = self._ballast.stat().st_size
        os.truncate(self._ballast, 0 if megabytes is None else size - (megabytes << 20))
