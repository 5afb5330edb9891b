"""Loggers whose messages are masked for every handler, including those of a host program."""

import logging

from rest_core.helpers.masking import mask_text


def get_masking_logger(name: str) -> logging.Logger:
    """Return the logger `name`, which must belong to singer-rest, with a filter that masks secrets."""
    logger = logging.getLogger(name)
    logger.addFilter(_mask_message)
    return logger


def _mask_message(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    masked_message = mask_text(message)
    if masked_message != message:
        record.msg = masked_message
        record.args = ()
    return True
