"""Engines answer one question: given frames at these times, what is at those times?"""
