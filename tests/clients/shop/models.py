"""A Django app that mirrors a marketplace's orders. `Twin` is `Order` with no guard."""

from django.db import models


class Live(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(deleted_at=None)


class Mirrored(models.Model):
    """`observed_at` is not a field, so that a save never sends back the time that it loaded."""

    ref = models.TextField(unique=True)
    state = models.TextField()
    version = models.BigIntegerField()
    deleted_at = models.DateTimeField(null=True)
    note = models.TextField(default="")

    objects = Live()
    with_deleted = models.Manager()

    class Meta:
        abstract = True


class Order(Mirrored):
    pass


class Twin(Mirrored):
    pass


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    text = models.TextField()
